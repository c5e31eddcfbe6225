"""Read files into Datasets: `parsing` parses text, `formats` reads named formats, and `inference` other tables."""
