"""Reports: each is one HTML file, with its pictures, style and script inside it."""
