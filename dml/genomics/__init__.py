"""Steps for genotype dosages."""

from dml.genomics.scaler import GenotypeScaler

__all__ = ["GenotypeScaler"]
