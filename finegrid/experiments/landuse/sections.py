"""The report of a land-use study."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from finegrid.experiments.landuse import figures
from finegrid.parcels.accuracy import Confusion
from finegrid.parcels.classification import Classification
from finegrid.parcels.explanation import ALL_CLASSES
from finegrid.parcels.labels import PURE
from finegrid.report.page import Chart, Content, Page, Section, Table
from finegrid.report.words import counted, joined, percent


def land_use_page(
    result: Classification,
    importance: pd.DataFrame,
    groups: pd.DataFrame,
    dependence: pd.DataFrame,
    manifest: Mapping[str, Any],
) -> Page:
    """The three tables are those of `finegrid.parcels.explanation`."""
    sections = [
        _map_section(result),
        _accuracy_section(result),
        _purity_section(result),
        _importance_section(result, importance, dependence),
        _groups_section(result, groups),
    ]
    facts = {
        "Parcels": f"{len(result.y):,}",
        "Labelled": f"{(result.y >= 0).sum():,}",
        "Classes": str(len(result.classes)),
        "Attributes": str(result.attributes.shape[1]),
    }
    return Page(manifest["name"], sections, manifest, facts)


def _map_section(result: Classification) -> Section:
    parcels = result.to_frame()
    parts = pd.crosstab(parcels["label"].rename("class"), parcels["split"])
    table = parts.reindex(index=list(result.classes), columns=["train", "test"], fill_value=0)
    table["predicted"] = parcels["predicted"].value_counts().reindex(table.index, fill_value=0)
    counts = table["predicted"].sort_values(ascending=False)
    shares = joined(f"{percent(count / len(parcels))} {name}" for name, count in counts.items())
    return Section(
        "Land use",
        [
            Chart(
                figures.land_use_figure(parcels, result.classes),
                "Labelled and predicted land use. The file parcels.gpkg holds both, with each "
                "parcel's class probabilities and attributes.",
            ),
            Table("classes", table, "Parcels by class: trained on, tested on, and predicted."),
        ],
        [f"Of {counted(len(parcels), 'parcel')}, the forest classes {shares}."],
        [
            "No parcel is predicted by a tree that saw its label. Test parcels are predicted by "
            "the training forest, training parcels by those of its trees that did not draw them, "
            "and the others by a forest on all labelled parcels. A probability is a share of votes."
        ],
    )


def _accuracy_section(result: Classification) -> Section:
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
    caveat = (
        ""
        if protocol.spatial
        else " Neighbouring parcels resemble each other, so expect less in a district without "
        "labels. Setting spatial = true under [classifier] measures that."
    )
    return Section(
        "Accuracy",
        [
            Table("accuracy", _in_percent(scores, ["accuracy", "balanced_accuracy"]), "Accuracy."),
            _confusion_table("confusion", result.confusion(), "The test parcels"),
            Chart(
                figures.tuning_figure(result.tuning, **best),
                f"Cross-validated {aim} on the training parcels, in percent. The best setting "
                f"has mtry = {best['mtry']} and {best['trees']:,} trees.",
            ),
            Table("tuning", _in_percent(result.tuning, ["accuracy"]), "Every setting.", True),
        ],
        [finding, hardest],
        [
            f"The test holds out {split}: {percent(held)} of those with a label. "
            f"The forest is tuned on the others alone, by {protocol.folds}-fold cross-validation "
            f"done {counted(protocol.repeats, 'time')}.{caveat}",
            "A parcel goes to the class with the most votes"
            + (" per training parcel of that class." if protocol.balance else "."),
            "Producer's accuracy (PA) is the share of a class's parcels that are found. User's "
            "accuracy (UA) is the share of the parcels put in a class that belong there. Balanced "
            "accuracy is the mean PA.",
        ],
    )


def _purity_section(result: Classification) -> Section:
    parts, purity = result.by_purity(), result.labels["purity"].to_numpy()[result.y >= 0]
    if not parts:
        return Section("Mixed parcels")
    caption = f"Labelled parcels by purity. Those above {PURE:.0%} are pure, and the others mixed."
    blocks: list[Content] = [Chart(figures.purity_figure(purity), caption)]
    blocks += [
        _confusion_table(f"confusion_{name}", part, f"The {name} test parcels")
        for name, part in parts.items()
    ]
    accuracies = joined(
        f"{percent(part.accuracy)} on {part.counts.sum():,} {name}" for name, part in parts.items()
    )
    return Section(
        "Mixed parcels",
        blocks,
        [f"Accuracy is {accuracies} test parcels."],
        [
            "A parcel's label is the use that covers most of it, and its purity is that use's "
            "share of its labelled area."
        ],
    )


def _importance_section(
    result: Classification, importance: pd.DataFrame, dependence: pd.DataFrame
) -> Section:
    overall = importance[importance["target"] == ALL_CLASSES]
    selected = overall.loc[overall["selected"], "attribute"]
    finding = "No attribute stands out from noise."
    if len(selected):
        finding = (
            f"VSURF selects {len(selected)} of the {counted(len(overall), 'attribute')}, "
            f"led by {joined(selected[:3])}."
        )
    blocks: list[Content] = [
        Chart(
            figures.importance_figure(importance),
            "Mean decrease in accuracy, with one SD, for all classes and for each against the "
            "rest. Pale bars are attributes that VSURF does not select.",
        ),
        Table("importance", importance, "Every attribute, for every target.", True),
    ]
    if len(dependence):
        caption = (
            "Partial dependence: the mean probability of each class if all parcels had one value, "
            "for the three attributes that matter most to the class in the title."
        )
        blocks.append(Chart(figures.dependence_figure(dependence, result.classes), caption))
        blocks.append(Table("dependence", dependence, "The points of these curves.", True))
    method = (
        "An attribute's importance is what a tree's out-of-bag accuracy loses when the attribute "
        f"is permuted, over {result.protocol.runs} forests on the training parcels. VSURF "
        "drops attributes whose importance is within its own noise, then selects the fewest "
        "leading ones whose out-of-bag error is within one SD of the least."
    )
    return Section("Attributes", blocks, [finding], [method])


def _groups_section(result: Classification, groups: pd.DataFrame) -> Section:
    if len(groups) < 2:
        return Section("Groups of attributes")
    accuracy = groups["accuracy"]
    alone = accuracy[accuracy.index.isin(result.attributes.columns.unique(0))]
    baseline = result.scores.loc["test, commonest class", "accuracy"]
    return Section(
        "Groups of attributes",
        [
            Chart(
                figures.groups_figure(groups, baseline),
                "Test accuracy with each combination of groups. Bars are one SD between forests. "
                "Another choice of test parcels would move the scores more.",
            ),
            Table(
                "groups",
                (100 * groups).round(1).rename(index=lambda name: name.replace(" ", "")),
                "Accuracies in percent, overall and by class.",
            ),
        ],
        [
            f"Of the paper's groups, the best alone is {alone.idxmax()}, at "
            f"{percent(alone.max())}. All groups together reach {percent(accuracy.iloc[-1])}."
        ],
        [f"Each combination's score is a mean over {result.protocol.runs} forests."],
    )


def _confusion_table(name: str, confusion: Confusion, parcels: str) -> Table:
    table = confusion.to_frame()
    table["UA (%)"], table["PA (%)"] = 100 * confusion.users, 100 * confusion.producers
    caption = f"{parcels}, by predicted class (rows) and actual class (columns)."
    return Table(name, table.round(1), caption)


def _in_percent(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    shares = (100 * table[columns]).round(1)
    return table.drop(columns=columns).join(
        shares.rename(columns=lambda c: f"{c} (%)".replace("_", " "))
    )
