# For editors and type checkers. At run time, __init__.py makes this name an alias of the frontend.
from .frontend import *
