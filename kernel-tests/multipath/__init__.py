"""Linux's native multipath, on a drive with two controllers."""
