# The C++ examples.
