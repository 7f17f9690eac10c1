"""Pictures of the panel and of the slice views. Slices and legends are Slicer's own; title bars are drawn here."""

import numpy as np
import slicer
import vtk
from PIL import Image, ImageDraw, ImageFont
from PySide6 import QtCore, QtGui
from vtk.util.numpy_support import vtk_to_numpy

from Testing.host.strict_qt import native

BAR = 22


def draw_panel(widget, width=430):
    window = native(widget.parent)
    window.setFixedWidth(width)
    for _ in range(3):  # nested layouts settle one level a turn
        QtCore.QCoreApplication.processEvents()
        window.resize(width, window.layout().totalHeightForWidth(width))
    picture = window.grab().toImage().convertToFormat(QtGui.QImage.Format.Format_RGBX8888)
    return Image.frombytes("RGBX", (picture.width(), picture.height()), bytes(picture.constBits())).convert("RGB")


def draw_view(host, name):
    """Needs offscreen OpenGL (EGL), for the legends."""
    logic = slicer.app.layoutManager().sliceWidget(name).sliceLogic()
    view = logic.GetSliceNode()
    window, renderer, mapper, actor = vtk.vtkRenderWindow(), vtk.vtkRenderer(), vtk.vtkImageMapper(), vtk.vtkActor2D()
    window.SetOffScreenRendering(True)
    window.SetSize(view.GetDimensions()[:2])
    window.AddRenderer(renderer)
    mapper.SetInputConnection(logic.GetImageDataConnection())
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    renderer.AddViewProp(actor)
    for legend in host.layout_manager.legends(name):
        renderer.AddViewProp(legend)
    window.Render()
    grabber = vtk.vtkWindowToImageFilter()
    grabber.SetInput(window)
    grabber.ReadFrontBufferOff()
    grabber.Update()
    return titled(Image.fromarray(_pixels(grabber.GetOutput())), view.GetLayoutLabel(), view.GetLayoutColor())


def titled(picture, title, colour=(0.8, 0.8, 0.8)):
    framed = Image.new("RGB", (picture.width, picture.height + BAR), tuple(round(255 * part) for part in colour))
    framed.paste(picture, (0, BAR))
    ImageDraw.Draw(framed).text((6, 3), title, fill="black", font=ImageFont.load_default(13))
    return framed


def tile(rows, gap=3):
    """Rows of pictures, on a light ground."""
    width = max(sum(picture.width + gap for picture in row) for row in rows) - gap
    heights = [max(picture.height for picture in row) + gap for row in rows]
    sheet = Image.new("RGB", (width, sum(heights) - gap), (239, 239, 239))
    for index, row in enumerate(rows):
        for place, picture in enumerate(row):
            sheet.paste(picture, (sum(before.width + gap for before in row[:place]), sum(heights[:index])))
    return sheet


def _pixels(image):
    columns, rows, _ = image.GetDimensions()
    return np.array(vtk_to_numpy(image.GetPointData().GetScalars()).reshape(rows, columns, -1)[::-1, :, :3])
