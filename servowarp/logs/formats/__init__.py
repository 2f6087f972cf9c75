"""The kinds of file. `csv` and `bam_json` read one into `Table`s, and `lerobot` reads a dataset of many."""
