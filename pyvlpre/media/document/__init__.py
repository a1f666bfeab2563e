"""Files of several pages: PDF by PDFium, and TIFF by Pillow."""
