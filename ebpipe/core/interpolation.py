import numpy as np

from ebpipe.core.arrays import map_blocks


def for_each_row(function, batch, mixture, exact):
    def block(rows):
        part = batch.take(rows)
        return {k: np.array(np.broadcast_to(v, len(part.data))) for k, v in function(part).items()}

    return map_blocks(block, len(batch.data), mixture.size)
