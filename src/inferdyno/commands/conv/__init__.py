"""`inferdyno conv`: which convolution library is fastest for this shape?"""
