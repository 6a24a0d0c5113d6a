"""SurgX: ties neurons to concepts, checks the encoder, and finds the neurons that decided a prediction."""
