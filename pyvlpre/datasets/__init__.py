"""Many files of any kind, to results on disk. The command line and Ray share this."""
