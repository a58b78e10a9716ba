"""Running a plan: the native stage, the Python stage, and the workers that may host both."""
