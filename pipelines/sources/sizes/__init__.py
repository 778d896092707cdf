"""How large rows are once decoded, so that no batch outgrows memory however small its file is.

Every size follows from the file alone, so the edges of batches are the same on any worker.
"""
