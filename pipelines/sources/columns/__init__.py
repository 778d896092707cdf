"""Turns what a format holds, Arrow arrays or cells of text, into the columns that the fields ask for."""
