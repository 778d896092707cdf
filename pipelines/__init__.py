"""Where steps run: the Beam job, the reader and the serving export, with the file formats that they use."""
