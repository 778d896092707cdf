"""The job's side of negative sampling: from the rows and the sampler's tables to the dataset's `sampler` folder.

`of_rows`, `tables` and `earlier` turn their sources into runs of items and of pairs, `items` and `edges` reduce those
by key, and `folder` writes the result. `stage` has the steps in order. `recprep.pipelines.reader.negatives` draws.
"""
