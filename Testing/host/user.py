"""What a user does in the MRSynthesis panel."""


def click(button, activity):
    """Click, wait for the job, and return its result or raise its error."""
    assert button.widget.enabled and button.widget.visible, button.widget.toolTip
    button.click()
    assert activity.job, activity.message.text
    return activity.job.wait()


def synthesize(panel, source, model="tiny"):
    panel.synthesis.input.setCurrentNode(source)
    panel.synthesis.select_model(model)
    panel.refresh()
    return click(panel.synthesis.button, panel.synthesis.activity)


def compare(panel, acquired, alignment="rigid"):
    section = panel.compare
    section.acquired.setCurrentNode(acquired)
    section.alignment.currentIndex = section.alignment.findData(alignment)
    return click(section.button, section.activity)
