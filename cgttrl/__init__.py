"""Make a small language model better at your own questions, on your own device, without labels."""
