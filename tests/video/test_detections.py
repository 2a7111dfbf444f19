"""Detection files, as people save them."""

import numpy as np
import pytest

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
        ("frame,cx,cy,width,height,score\n1,10,20,30,80,0.9\n", "needs frame, left, top"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
