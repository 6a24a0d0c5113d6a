"""The stages: arrays in, arrays out.

Planning imports every stage and must stay quick, so a stage imports torch and its network only where it
loads the model.
"""
