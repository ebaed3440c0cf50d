"""One module a task: its checks, its browsing and its part of the report."""
