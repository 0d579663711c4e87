"""An agent on each framework, served as its documentation says, with `script` in place of a model.

Each prints the URL that a gateway is given for it.
"""
