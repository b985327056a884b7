"""The default method's search. It sees the rows only through an `Oracle`, so no line of it can leak."""
