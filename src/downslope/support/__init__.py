"""What every layer needs: errors, threads, progress and safe writing."""
