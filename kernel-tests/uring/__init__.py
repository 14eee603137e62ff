"""NVMe passthrough by io_uring."""
