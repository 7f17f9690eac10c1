# `python -m Testing.host.extension` rewrites both lists from the files on disk.
set(MODULE_PYTHON_SCRIPTS
  )

set(MODULE_PYTHON_RESOURCES
  )

slicerMacroBuildScriptedModule(
  NAME MRSynthesisTrainer
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )
