"""The command line. It starts without scikit-learn."""
