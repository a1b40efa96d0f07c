"""The live widgets by their ids, which ipywidgets 7 and 8 keep in different places."""

from ipywidgets.widgets import widget

instances = widget._instances if hasattr(widget, "_instances") else widget.Widget.widgets
