"""Small VCF Zarr stores."""

import numpy as np
import zarr


def write_vcz(path, calls, alleles="A,G", ids=None, first_sample=0):
    """`calls` is (variants, samples, ploidy). `alleles` is one text for all variants, or one for each."""
    group, (variants, samples, _) = zarr.create_group(path), calls.shape
    listed = [text.split(",") for text in np.broadcast_to(alleles, variants)]
    group["call_genotype"] = calls.astype("i1")
    group["sample_id"] = np.array([f"s{first_sample + number}" for number in range(samples)], "T")
    group["variant_id"] = np.array([f"rs{number}" for number in range(variants)] if ids is None else ids, "T")
    group["variant_allele"] = np.array([[*row, "", ""][:3] for row in listed], "T")
    return str(path)
