"""What bytes mean: images, audio, IDX, HDF5 and checkpoints."""
