"""A stand-in for the Slicer application: real MRML, real Qt behind PythonQt's rules, and a few named fakes.

Start it with `Testing.host.application.start()` before importing `qt`, `ctk` or any Slicer module of the extension.
Paths in comments are those of github.com/Slicer/Slicer, unless they name another repository.
"""
