"""Which audio deepfakes get past people who hear through a cochlear implant?"""

__version__ = "0.2.0"
