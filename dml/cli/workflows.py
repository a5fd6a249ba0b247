"""The options of `dml pca` for single-cell counts, gridded fields and genotypes."""

import functools
from dataclasses import dataclass, fields
from typing import Any

import click

import dml
from dml.cli.options import Command, with_options


@dataclass(frozen=True)
class Workflow:
    """What is done before and after the PCA itself."""

    log_normalize: bool = False
    genes: str | None = None
    top_genes: int | None = None
    add_to_input: bool = False
    latitude_weights: bool = False
    impute: bool = False
    genotypes: bool = False

    def model(self, pca: Any) -> Any:
        """`pca`, or a pipeline that ends in it."""
        steps = []
        if self.impute:
            steps.append(dml.impute.SimpleImputer())
        if self.genotypes:
            steps.append(dml.genomics.GenotypeScaler())
        if self.log_normalize:
            steps.append(dml.single_cell.LogNormalizer())
        if self.genes is not None:
            steps.append(dml.single_cell.SelectGenes(self.genes))
        if self.top_genes is not None:
            steps.append(dml.single_cell.HighlyVariableGenes(self.top_genes))
        return dml.pipeline.make_pipeline(*steps, pca) if steps else pca

    def checked_parameters(self, model: Any, source: str, matrix: Any, overwrite: bool) -> dict[str, Any]:
        """The arguments of `model.fit`. Whatever would fail after the fit is refused now."""
        if self.add_to_input:
            from dml.single_cell.results import check_store

            check_store(source, matrix, "pca", overwrite)
        if not self.latitude_weights:
            return {}
        if not hasattr(model, "steps"):
            return {"feature_weight": dml.climate.latitude_weights(matrix)}
        raise click.UsageError(
            "--latitude-weights does not go with options that drop columns, like --impute."
        )

    def add_results(self, results: Any, model: Any, matrix: Any) -> None:
        if self.latitude_weights:
            results.add_labelled("maps.zarr", dml.climate.components(model, matrix))

    def finish(self, model: Any, source: str, matrix: Any, scores: str, overwrite: bool) -> None:
        """After the `scores` are published. Copying them spares a pass over the input."""
        if self.add_to_input:
            from dml.pipeline.axes import input_axes
            from dml.single_cell.results import member_names, write_members

            axes = input_axes(model, matrix)._replace(scores=dml.open(scores))
            write_members(source, axes, member_names("pca"), overwrite)


def workflow_options(command: Command) -> Command:
    """The command gets `workflow`."""

    @functools.wraps(command)
    def run(**options: Any) -> Any:
        workflow = Workflow(**{field.name: options.pop(field.name) for field in fields(Workflow)})
        return command(workflow=workflow, **options)

    return with_options(
        run,
        click.option("--impute", is_flag=True, help="Put each column's mean in place of its missing values."),
        click.option(
            "--genotypes",
            is_flag=True,
            help="Impute diploid dosages, scale them by allele frequency, and drop those that do not vary.",
        ),
        click.option(
            "--log-normalize", is_flag=True, help="Scale each row to a total of 10,000; take log1p."
        ),
        click.option(
            "--genes",
            metavar="PATH",
            help="Keep the columns in a stored mask or list of names, such as INPUT/var/highly_variable.",
        ),
        click.option(
            "--top-genes", metavar="N", type=click.IntRange(1), help="Keep the N most highly variable genes."
        ),
        click.option(
            "--add-to-input",
            is_flag=True,
            help="Also write obsm/X_pca, varm/PCs and uns/pca of an AnnData INPUT.",
        ),
        click.option(
            "--latitude-weights",
            is_flag=True,
            help="Weight a field by sqrt(cos(latitude)), and write its components as maps.zarr.",
        ),
    )
