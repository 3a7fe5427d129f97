"""`relaylite view`: a program as a picture."""
