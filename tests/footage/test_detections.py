"""Detection files, as people save them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt.video.detections import Detections

PLAIN = "1,-1,10.5,20,30,80.25,0.9,-1,-1,-1\n3,-1,1200,21,31,81,0.5,-1,-1,-1\n1,-1,-4,22,32,82,0.7,-1,-1,-1\n"
FIRST, THIRD = [[10.5, 20, 30, 80.25, 0.9], [-4, 22, 32, 82, 0.7]], [[1200, 21, 31, 81, 0.5]]


def read(tmp_path, text, **options):
    path = tmp_path / "det.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Detections(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "   "),
        PLAIN.replace(",", ", ").replace("10.5", '"1.05e1"'),
        "Camera 2, 12 May\n\n# from my detector\n" + PLAIN.replace("\n", ",,\n,,,\n"),
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + PLAIN,
        "# score frame x y w h\n0.9 1 10.5 20 30 80.25\n0.7 1.0 -4 22 32 82\n0.5 3 1200 21 31 81\n",
        ",Frame,X1,Y1,X2,Y2,Confidence,name\n0,1,10.5,20,40.5,100.25,0.9,a\n1,1,-4,22,28,104,0.7,b\n"
        "2,3,1200,21,1231,102,0.5,c",
        PLAIN.replace("\n", ',"person; walking"\n'),
        PLAIN.replace("\n", ",a|b\n", 1),
        PLAIN.replace("\n", ",a\tb\n", 1),
        PLAIN.replace(",", ";").replace("\n", ";a, b|c\n"),
        PLAIN.replace(",", " ").replace("\n", ' "1,2;3"\n'),
        PLAIN.replace("\n", ',"two\nlines"\n'),
        PLAIN.replace("-1,-1,-1\n", "\n", 1).replace("-1,-1,-1\n", "7\n"),
        "frame,x,y,w,h,score,note\n1,10.5,20,30,80.25,0.9,\n3,1200,21,31,81,0.5,7\n1,-4,22,32,82,0.7\n",
        "frame,cx,cy,w,h,conf\n1,25.5,60.125,30,80.25,0.9\n3,1215.5,61.5,31,81,0.5\n1,12,63,32,82,0.7\n",
        "frame;x_center;Center Y;width;height;conf\n1;25,5;60,125;30;80,25;0,9\n3;1215,5;61,5;31;81;0,5\n"
        "1;12;63;32;82;0,7\n",
        "frame,x0,y0,x1,y1,conf\n1,10.5,20,40.5,100.25,0.9\n1,-4,22,28,104,0.7\n3,1200,21,1231,102,0.5",
        "# frame,id,left,top,width,height,score\n" + PLAIN.replace(",", " "),
    ],
)
def test_every_spelling_gives_the_same_boxes(tmp_path, text):
    detections = read(tmp_path, text)
    assert (detections[1].tolist(), detections[2].shape, detections[3].tolist()) == (FIRST, (0, 5), THIRD)
    assert detections.last_frame == 3


def test_scores_are_optional_and_frames_may_count_from_zero(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "0,7,1,2,3,40", first_frame=0)[1], [[1, 2, 3, 40, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (PLAIN.replace("1200", "n/a"), "line 2: left is 'n/a'"),
        (PLAIN.replace("10.5", "nan"), "line 1: left is 'nan'"),
        (PLAIN.replace("1200", '"1,200"'), "line 2: 1,200 may hold a thousands separator"),
        (PLAIN.replace("1200", "1,200"), "line 2: 11 columns"),
        (PLAIN.replace("3,-1", "0,-1"), "--first-frame 0"),
        (PLAIN.replace(",31,", ",-31,"), "line 2: .* negative"),
        ("1,10,20,30,80\n", "too few columns"),
        ("1,10,20,30,80,0.9\n", "no box over 1 high"),
        ("frame,cx,top,width,height,score\n1,10,20,30,80,0.9\n", "needs frame, and left,top"),
        (PLAIN.replace(",", ";", 9), "line 1: "),
        (PLAIN.replace("\n", ',"open\n', 1), "line 1: a quotation mark"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_corners_without_a_header_are_not_taken_for_sizes(tmp_path):
    corners = "".join(f"{n},-1,{20 * n},200,{20 * n + 40},320,0.9\n" for n in range(1, 30))
    with pytest.raises(ValueError, match="seems to hold corners"):
        read(tmp_path, corners).check_fit((480, 640))
    read(tmp_path, "frame,id,x1,y1,x2,y2,score\n" + corners).check_fit((480, 640))
    read(tmp_path, "frame,id,x,y,w,h,score\n" + corners).check_fit((480, 640))
    read(tmp_path, "1,-1,10,50,200,700\n2,-1,620,50,200,700\n").check_fit((480, 640))  # near, and partly out of view


def test_boxes_for_a_larger_video_are_refused(tmp_path):
    with pytest.raises(ValueError, match="outside the frame, which is 640x480"):
        read(tmp_path, "1,-1,900,50,30,80\n").check_fit((480, 640))


def with_boxes_on(folder, frames):
    return read(folder, "".join(f"{frame},-1,10,20,30,80\n" for frame in frames))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(stride=st.integers(1, 30), first=st.integers(1, 30), runs=st.sets(st.integers(2, 60), min_size=9))
def test_between_the_runs_of_a_detector_there_is_no_answer(tmp_path_factory, stride, first, runs):
    found = {first + stride * run for run in {0, 1, *runs}}
    detections = with_boxes_on(tmp_path_factory.mktemp("det"), found)
    for frame in range(1, max(found) + 2 * stride):
        boxes = detections[frame]
        assert (boxes is None) if (frame - first) % stride else len(boxes) == (frame in found)


def test_a_detector_may_run_by_the_clock(tmp_path):
    found = [1 + round(run * 25 / 6) for run in range(40)]
    detections = with_boxes_on(tmp_path, found)
    assert [frame for frame in range(1, found[-1] + 1) if detections[frame] is not None] == found


@pytest.mark.parametrize(
    "found", [[7], [1, 71], [1, 3, 5, 9], [10, 20, 40], [*range(5, 200, 5), 196], np.cumsum(range(2, 40))]
)
def test_in_doubt_a_frame_without_boxes_had_no_one(tmp_path, found):
    detections = with_boxes_on(tmp_path, found)
    assert all(detections[frame] is not None for frame in range(1, 50))
