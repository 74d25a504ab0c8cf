"""Commands that regenerate pretrained/ and the figures of the manual."""
