"""For mypy alone: each family of each back end satisfies its Protocol in `_layouts/`. Nothing imports this module."""

import gpufgt._cpu.background
import gpufgt._cpu.camera
import gpufgt._cpu.color
import gpufgt._cpu.density
import gpufgt._cpu.image
import gpufgt._cpu.machine
import gpufgt._cpu.matrices
import gpufgt._cpu.people
import gpufgt._cpu.points
import gpufgt._cpu.sums
import gpufgt._cpu.tails
import gpufgt._cpu.tracker
import gpufgt._cuda.background
import gpufgt._cuda.camera
import gpufgt._cuda.color
import gpufgt._cuda.density
import gpufgt._cuda.image
import gpufgt._cuda.machine
import gpufgt._cuda.matrices
import gpufgt._cuda.people
import gpufgt._cuda.points
import gpufgt._cuda.sums
import gpufgt._cuda.tails
import gpufgt._cuda.tracker
from gpufgt._layouts import (
    background,
    camera,
    color,
    density,
    image,
    machine,
    matrices,
    people,
    points,
    sums,
    tails,
    tracker,
)

MACHINE: list[machine.Loops] = [gpufgt._cpu.machine, gpufgt._cuda.machine]
SUMS: list[sums.Loops] = [gpufgt._cpu.sums, gpufgt._cuda.sums]
TAILS: list[tails.Loops] = [gpufgt._cpu.tails, gpufgt._cuda.tails]
MATRICES: list[matrices.Loops] = [gpufgt._cpu.matrices, gpufgt._cuda.matrices]
POINTS: list[points.Loops] = [gpufgt._cpu.points, gpufgt._cuda.points]
DENSITY: list[density.Loops] = [gpufgt._cpu.density, gpufgt._cuda.density]
COLOR: list[color.Loops] = [gpufgt._cpu.color, gpufgt._cuda.color]
IMAGE: list[image.Loops] = [gpufgt._cpu.image, gpufgt._cuda.image]
BACKGROUND: list[background.Loops] = [gpufgt._cpu.background, gpufgt._cuda.background]
CAMERA: list[camera.Loops] = [gpufgt._cpu.camera, gpufgt._cuda.camera]
PEOPLE: list[people.Loops] = [gpufgt._cpu.people, gpufgt._cuda.people]
TRACKER: list[tracker.Loops] = [gpufgt._cpu.tracker, gpufgt._cuda.tracker]
