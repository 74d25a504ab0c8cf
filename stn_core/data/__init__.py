"""Images and data sets in, arrays out."""
