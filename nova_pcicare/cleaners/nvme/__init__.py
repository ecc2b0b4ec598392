"""The ``nvme`` cleaner: erases a whole drive, proves it, restores its layout."""
