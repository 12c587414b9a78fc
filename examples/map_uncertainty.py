"""Map the simulated city's residents with intervals, and draw the map beside the truth.

It writes simulated-city.png, the picture in the README.
"""

import rioxarray
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

import finegrid

study = finegrid.load_study(finegrid.simulate("city").with_name("study_residents.toml"))
run = finegrid.make_map(study, draws=200)

blocks = "city/truth/blocks.parquet"
print(finegrid.aggregate(run, blocks, id="block_id").nlargest(5, "mean").round())
print(finegrid.score(run, blocks, "population", classes="map").round(3).to_string())

counts = run.map.to_xarray()
with rioxarray.open_rasterio("city/truth/residents.tif", masked=True) as truth:
    pictures = {
        "Given: a count per unit": finegrid.make_map(study, "area").map.to_xarray(),
        "finegrid's map": counts,
        "The simulated truth": truth.load().squeeze(),
        "The map's standard deviation": run.uncertainty.to_xarray()["sd"],
    }

figure = Figure(figsize=(11, 2.8), layout="compressed")
scale = PowerNorm(0.5, 0, float(counts.quantile(0.999)))
x, y = (float((counts * counts[axis]).sum() / counts.sum()) for axis in "xy")
for axes, (title, picture) in zip(figure.subplots(1, 4), pictures.items(), strict=True):
    image = picture.plot.imshow(ax=axes, cmap="magma_r", norm=scale, add_colorbar=False)
    run.map.units.geometry.boundary.plot(ax=axes, color="black", linewidth=0.25)
    axes.set_title(title, fontsize=11, y=1)
    axes.set(xlim=(x - 4000, x + 4000), ylim=(y - 4000, y + 4000))  # the town
    axes.set_axis_off()
figure.colorbar(image, ax=figure.axes, label="residents per 100 m cell")
figure.savefig("simulated-city.png", dpi=110)
