"""`stoker.doctor`: finding the data bugs that raise no error."""
