"""The sections of a land-use report, and their figures."""

from collections.abc import Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from finegrid.core.arrays import Floats
from finegrid.parcels.accuracy import Confusion
from finegrid.parcels.attributes import GROUPS
from finegrid.parcels.classification import PROBABILITY, Classification
from finegrid.parcels.explanation import ALL_CLASSES
from finegrid.parcels.extras import EXTRAS
from finegrid.parcels.labels import PURE
from finegrid.parcels.points import PATTERNS
from finegrid.parcels.roads import metric_crs
from finegrid.report.cartography import UnitMap, map_panels
from finegrid.report.page import Chart, Content, Section, Table
from finegrid.report.style import (
    INK,
    MUTED,
    RULE,
    legend_below,
    panels,
    series_styles,
    short,
    styled,
    swatches,
    tick,
)
from finegrid.report.words import counted, joined, percent

SHOWN_ATTRIBUTES = 20
NONE, RIGHT = RULE, "#b8c2cc"
BOLD, FAINT = {"lw": 2.2, "ms": 3.5}, {"lw": 1, "ms": 2, "alpha": 0.7}
CAVEAT = (
    " Neighbouring parcels resemble each other, so expect less in a district without labels. "
    "Setting spatial = true under [classifier] measures that."
)


def map_section(result: Classification) -> Section:
    parcels = result.to_frame()
    parts = pd.crosstab(parcels["label"].rename("class"), parcels["split"])
    table = parts.reindex(index=list(result.classes), columns=["train", "test"], fill_value=0)
    table["predicted"] = parcels["predicted"].value_counts().reindex(table.index, fill_value=0)
    counts = table["predicted"].sort_values(ascending=False)
    shares = joined(f"{percent(count / len(parcels))} {name}" for name, count in counts.items())
    caption = (
        "Labelled and predicted land use. The file parcels.gpkg holds both, with each parcel's "
        "class probabilities and attributes."
    )
    chart = Chart(land_use_figure(parcels, result.classes), caption)
    classes = Table("classes", table, "Parcels by class: trained on, tested on, and predicted.")
    finding = f"Of {counted(len(parcels), 'parcel')}, the forest classes {shares}."
    method = (
        "No parcel is predicted by a tree that saw its label. Test parcels are predicted by the "
        "training forest, training parcels by those of its trees that did not draw them, and the "
        "others by a forest on all labelled parcels. A probability is a share of votes."
    )
    return Section("Land use", [chart, classes], [finding], [method])


def accuracy_section(result: Classification) -> Section:
    scores, protocol, best = result.scores, result.protocol, result.best
    test, guess = scores.loc["test"], scores.loc["test, commonest class"]
    finding = (
        f"The forest is right on {percent(test['accuracy'])} of {test['parcels']:,.0f} held-out "
        f"parcels, and always guessing the commonest class on {percent(guess['accuracy'])}. With "
        f"every class weighted alike, it scores {percent(test['balanced_accuracy'])} against "
        f"{percent(guess['balanced_accuracy'])}."
    )
    error = (guess["accuracy"] * (1 - guess["accuracy"]) / test["parcels"]) ** 0.5
    if test["accuracy"] <= guess["accuracy"] + 2 * error:
        finding += " It is not clearly right more often than the guess, so use it with care."
    if not protocol.balance and test["balanced_accuracy"] < test["accuracy"] - 0.2:
        finding += " To find more of the rare classes, set balance = true under [classifier]."
    aim = "balanced accuracy" if protocol.balance else "accuracy"
    found = pd.Series(result.confusion().producers, result.classes).dropna()
    hardest = f"The hardest class is {found.idxmin()}, of which {percent(found.min())} is found."
    held = test["parcels"] / (result.y >= 0).sum()
    split = "whole regions" if protocol.spatial else "parcels at random within each class"
    caption = (
        f"Cross-validated {aim} on the training parcels, in percent. The best setting has "
        f"mtry = {best['mtry']} and {best['trees']:,} trees."
    )
    blocks: list[Content] = [
        Table("accuracy", _in_percent(scores, ["accuracy", "balanced_accuracy"]), "Accuracy."),
        _confusion_table("confusion", result.confusion(), "The test parcels"),
        Chart(tuning_figure(result.tuning, **best), caption),
        Table("tuning", _in_percent(result.tuning, ["accuracy"]), "Every setting.", True),
    ]
    methods = [
        f"The test holds out {split}: {percent(held)} of those with a label. The forest is tuned "
        f"on the others alone, by {protocol.folds}-fold cross-validation done "
        f"{counted(protocol.repeats, 'time')}.{'' if protocol.spatial else CAVEAT}",
        "A parcel goes to the class with the most votes"
        + (" per training parcel of that class." if protocol.balance else "."),
        "Producer's accuracy (PA) is the share of a class's parcels that are found. User's "
        "accuracy (UA) is the share of the parcels put in a class that belong there. Balanced "
        "accuracy is the mean PA.",
    ]
    return Section("Accuracy", blocks, [finding, hardest], methods)


def purity_section(result: Classification) -> Section:
    parts, purity = result.by_purity(), result.labels["purity"].to_numpy()[result.y >= 0]
    if not parts:
        return Section("Mixed parcels")
    caption = f"Labelled parcels by purity. Those above {PURE:.0%} are pure, and the others mixed."
    blocks: list[Content] = [Chart(purity_figure(purity), caption)]
    accuracies = []
    for name, part in parts.items():
        blocks.append(_confusion_table(f"confusion_{name}", part, f"The {name} test parcels"))
        accuracies.append(f"{percent(part.accuracy)} on {part.counts.sum():,} {name}")
    finding = f"Accuracy is {joined(accuracies)} test parcels."
    method = (
        "A parcel's label is the use that covers most of it, and its purity is that use's share "
        "of its labelled area."
    )
    return Section("Mixed parcels", blocks, [finding], [method])


def importance_section(
    result: Classification, importance: pd.DataFrame, dependence: pd.DataFrame
) -> Section:
    overall = importance[importance["target"] == ALL_CLASSES]
    selected = overall.loc[overall["selected"], "attribute"]
    finding = "No attribute stands out from noise."
    if len(selected):
        total, leaders = counted(len(overall), "attribute"), joined(selected[:3])
        finding = f"VSURF selects {len(selected)} of the {total}, led by {leaders}."
    caption = (
        "Mean decrease in accuracy, with one SD, for all classes and for each against the rest. "
        "Pale bars are attributes that VSURF does not select."
    )
    blocks: list[Content] = [Chart(importance_figure(importance), caption)]
    blocks.append(Table("importance", importance, "Every attribute, for every target.", True))
    if len(dependence):
        caption = (
            "Partial dependence: the mean probability of each class if all parcels had one value, "
            "for the three attributes that matter most to the class in the title."
        )
        blocks.append(Chart(dependence_figure(dependence, result.classes), caption))
        blocks.append(Table("dependence", dependence, "The points of these curves.", True))
    method = (
        "An attribute's importance is what a tree's out-of-bag accuracy loses when the attribute "
        f"is permuted, over {result.protocol.runs} forests on the training parcels. VSURF "
        "drops attributes whose importance is within its own noise, then selects the fewest "
        "leading ones whose out-of-bag error is within one SD of the least."
    )
    return Section("Attributes", blocks, [finding], [method])


def groups_section(result: Classification, groups: pd.DataFrame) -> Section:
    if len(groups) < 2:
        return Section("Groups of attributes")
    accuracy = groups["accuracy"]
    alone = accuracy[accuracy.index.isin(result.attributes.columns.unique(0))]
    baseline = result.scores.loc["test, commonest class", "accuracy"]
    caption = (
        "Test accuracy with each combination of groups. Bars are one SD between forests. Another "
        "choice of test parcels would move the scores more."
    )
    chart = Chart(groups_figure(groups, baseline), caption)
    shares = (100 * groups).round(1).rename(index=lambda name: name.replace(" ", ""))
    table = Table("groups", shares, "Accuracies in percent, overall and by class.")
    finding = (
        f"Of the paper's groups, the best alone is {alone.idxmax()}, at {percent(alone.max())}. "
        f"All groups together reach {percent(accuracy.iloc[-1])}."
    )
    method = f"Each combination's score is a mean over {result.protocol.runs} forests."
    return Section("Groups of attributes", [chart, table], [finding], [method])


def _confusion_table(name: str, confusion: Confusion, parcels: str) -> Table:
    table = confusion.to_frame()
    table["UA (%)"], table["PA (%)"] = 100 * confusion.users, 100 * confusion.producers
    caption = f"{parcels}, by predicted class (rows) and actual class (columns)."
    return Table(name, table.round(1), caption)


def _in_percent(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    shares = {f"{name} (%)".replace("_", " "): (100 * table[name]).round(1) for name in columns}
    return table.drop(columns=columns).assign(**shares)


@styled
def land_use_figure(parcels: gpd.GeoDataFrame, classes: Sequence[str]) -> Figure:
    """Maps of the labels, the predictions, the test's errors, and how sure the forest is."""
    colours = {name: look["color"] for name, look in series_styles(classes).items()}
    tested = np.where(parcels["label"] == parcels["predicted"], RIGHT, INK)
    maps = {
        "Labelled": [colours.get(name, NONE) for name in parcels["label"]],
        "Predicted": [colours[name] for name in parcels["predicted"]],
        "Errors in the test": np.where(parcels["split"] == "test", tested, NONE).tolist(),
    }
    shapes = UnitMap(parcels.geometry.to_crs(metric_crs(parcels.geometry)))
    figure, all_axes = map_panels(len(maps) + 1, shapes.aspect, columns=2)
    for axes, (title, faces) in zip(all_axes, maps.items(), strict=False):
        shapes.draw(axes, title, facecolors=faces, linewidths=0)
    votes = 100 * parcels[[PROBABILITY + name for name in classes]].max(axis=1)
    scale = {"array": votes, "cmap": "Purples", "clim": (100 / len(classes), 100)}
    drawn = shapes.draw(all_axes[-1], "Highest probability", linewidths=0, **scale)
    figure.colorbar(drawn, all_axes[-1].inset_axes((1.03, 0.2, 0.03, 0.6)), format="{x:.0f}%")
    others = {"tested, wrong": INK, "tested, right": RIGHT, "unlabelled or untested": NONE}
    swatches(figure, colours | others, 4)
    return figure


@styled
def tuning_figure(tuning: pd.DataFrame, mtry: int, trees: int) -> Figure:
    """Validation accuracy over the grid, with the chosen setting ringed."""
    table = tuning.pivot(index="trees", columns="mtry", values="accuracy")
    figure, (axes,) = panels(height=max(1.3 + 0.22 * len(table), 2.4))
    image = axes.imshow(table, cmap="viridis", origin="lower", aspect="auto")
    for (row, column), accuracy in np.ndenumerate(table.to_numpy()):
        chosen = (table.index[row], table.columns[column]) == (trees, mtry)
        colour = INK if np.greater(image.norm(accuracy), 0.55) else "white"
        ring = {"boxstyle": "round", "fill": False, "color": colour} if chosen else None
        text = f"{100 * accuracy:.1f}"
        axes.text(column, row, text, ha="center", va="center", color=colour, bbox=ring, size=8)
    axes.set_xticks(range(table.shape[1]), table.columns)
    axes.set_yticks(range(table.shape[0]), table.index)
    axes.set(xlabel="Attributes tried at a split (mtry)", ylabel="Trees")
    axes.grid(False)
    return figure


@styled
def importance_figure(importance: pd.DataFrame) -> Figure:
    """The leading attributes for each target, coloured by group, and pale if not selected."""
    groups = set(importance["group"])
    styles = series_styles([*GROUPS, *EXTRAS, *sorted(groups)])
    colours = {name: look["color"] for name, look in styles.items()}
    targets = importance.groupby("target", sort=False)
    shown = min(targets.size().max(), SHOWN_ATTRIBUTES)
    figure, all_axes = panels(len(targets), height=1 + 0.16 * shown)
    for axes, (target, table) in zip(all_axes, targets, strict=True):
        top = table.head(shown)
        pairs = zip(top["group"], top["selected"], strict=True)
        faces = [(colours[group], 1 if selected else 0.3) for group, selected in pairs]
        spread = {"xerr": 100 * top["sd"], "error_kw": {"ecolor": INK, "elinewidth": 0.6}}
        axes.barh(range(shown), 100 * top["importance"], color=faces, **spread)
        axes.set_yticks(range(shown), [short(name, 22) for name in top["attribute"]], size=7.5)
        axes.set(title=short(target, 20), ylim=(shown - 0.4, -0.6), xlabel="Points of accuracy")
        axes.grid(False, axis="y")
    swatches(figure, {name: colour for name, colour in colours.items() if name in groups}, 4)
    return figure


@styled
def groups_figure(groups: pd.DataFrame, baseline: float) -> Figure:
    """The accuracy of each combination of groups, beside that of guessing."""
    figure, (axes,) = panels(height=1.2 + 0.21 * len(groups))
    ranked, rows = groups.sort_values("accuracy"), range(len(groups))
    axes.errorbar(ranked["accuracy"], rows, xerr=ranked["accuracy_sd"], fmt="o", label="accuracy")
    axes.plot(ranked["balanced_accuracy"], rows, "s", label="balanced accuracy")
    axes.axvline(baseline, color=MUTED, ls="--", lw=1, label="accuracy of the commonest class")
    axes.set_yticks(rows, ranked.index)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    legend_below(figure, axes)
    return figure


@styled
def dependence_figure(dependence: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """A panel for each target and attribute, with a curve for each class."""
    styles, cases = (
        series_styles(classes),
        dependence.groupby(["target", "attribute"], sort=False),
    )
    figure, all_axes = panels(len(cases), height=2.1)
    for axes, ((target, attribute), table) in zip(all_axes, cases, strict=True):
        for name, curve in table.groupby("class", sort=False):
            look: Any = styles[name] | (BOLD if name == target else FAINT)
            axes.plot(curve["value"], curve["probability"], label=short(name), **look)
        axes.set(title=short(target), xlabel=short(attribute), ylim=(0, None))
        if str(attribute).startswith("POI_NN_"):
            axes.set_xticks(range(len(PATTERNS)), PATTERNS, size=8)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
            axes.xaxis.set_major_formatter(tick)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    legend_below(figure, all_axes[0])
    return figure


@styled
def purity_figure(purity: Floats) -> Figure:
    """How many labelled parcels have each purity."""
    figure, (axes,) = panels(height=2.4)
    axes.hist(purity.clip(0, 1), 20, range=(0, 1), rwidth=0.92)
    axes.axvline(PURE, color=INK, ls="--", lw=1)
    axes.set(xlabel="Share of the majority use", ylabel="Parcels", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure
