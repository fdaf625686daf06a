"""The regression gate: has a model become worse, slower or larger than its baseline?"""
