"""Tables and figures. Nothing else in fslib plots.

``tables`` serves the command line too, so this file leaves matplotlib and IPython unimported.
"""
