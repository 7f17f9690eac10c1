import gzip
import json
import struct
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, Severity
from mrsynth.volumes.files import read_provenance, read_volume, write_volume
from mrsynth.volumes.formats import WRITABLE
from mrsynth.volumes.provenance import LOST_WARNINGS, UNKNOWN, Provenance, mark_synthetic, provenance_of
from Testing.support.file_limit import little_room

VALUES = np.random.default_rng(0).integers(-1000, 2000, (6, 40, 30)).astype(np.int16)
MARK = Provenance("ct-t2", "0123456789abcdef", "t2", "expected error", fingerprint="f" * 23)
SHEARED = (1, 0, 0, 0, 0.8, 0, 0, -0.6, 1)


def volume(values=VALUES):
    return sitk.GetImageFromArray(values, isVector=False)


def saved(path, image, compress=False):
    sitk.WriteImage(image, path, compress)
    return path


def patched(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


def corners(image):
    return np.array([image.TransformIndexToPhysicalPoint(index) for index in np.diag([0, 9, 9, 5])[:, 1:].tolist()])


@given(
    st.sampled_from(WRITABLE),
    st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"]),
    st.tuples(*[st.floats(-3, 3)] * 3),
    st.sampled_from([1, -1]),
)
def test_values_and_geometry_survive_every_format(suffix, dtype, angles, handedness):
    image = volume(VALUES.astype(dtype))
    rotation = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3))
    image.SetDirection((rotation * [1, 1, handedness]).ravel())
    image.SetSpacing((0.5, 0.7, 3))
    image.SetOrigin((10, -20, 30))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "José's scans", f"Kopf é 1{suffix.upper()}")
        write_volume(image, path)
        back = read_volume(path)
        assert list(path.parent.iterdir()) == [path]
    assert back.GetPixelID() == image.GetPixelID()
    assert np.array_equal(sitk.GetArrayFromImage(back), VALUES.astype(dtype))
    assert np.allclose(corners(back), corners(image), atol=0.01)


@pytest.mark.parametrize("suffix", WRITABLE)
def test_the_mark_is_written_and_nothing_else(tmp_path, suffix):
    image, path = volume(), tmp_path / f"t2{suffix}"
    image.SetMetaData("0010|0010", "Secret^Name")
    mark_synthetic(image, MARK)
    write_volume(image, path)
    content = gzip.decompress(path.read_bytes()) if suffix.endswith("gz") else path.read_bytes()
    assert b"SYNTHETIC" in content
    assert b"Secret" not in content
    assert image.GetMetaData("0010|0010") == "Secret^Name"
    assert read_provenance(path) == MARK
    converted = provenance_of(read_volume(mrsynth.convert(path, tmp_path / "again.nrrd")))
    assert replace(converted, fingerprint=MARK.fingerprint) == MARK


@pytest.mark.parametrize("suffix", WRITABLE)
@pytest.mark.parametrize("warning", ["one\nElementDataFile = x\\n", "long " * 1000], ids=["lines", "long"])
def test_any_text_in_a_mark_stays_text(tmp_path, suffix, warning):
    image, mark = volume(), replace(MARK, model='möd:=el "1"', warnings=(Notice("odd", warning),))
    mark_synthetic(image, mark)
    write_volume(image, tmp_path / f"t2{suffix}")
    assert provenance_of(read_volume(tmp_path / f"t2{suffix}")) == mark


@pytest.mark.parametrize("suffix", WRITABLE)
def test_warnings_keep_their_text_and_code_and_other_programs_still_read_the_voxels(tmp_path, suffix):
    image, path, warning = volume(), tmp_path / f"t2{suffix}", Notice("mirrored", "Forced: é.", Severity.FORCED)
    mark_synthetic(image, replace(MARK, warnings=(warning,)))
    write_volume(image, path)
    assert [one.to_dict() for one in read_provenance(path).warnings] == [warning.to_dict()]
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), VALUES)
    if "nii" in suffix:
        assert np.array_equal(nibabel.load(path).get_fdata().T, VALUES)
        nibabel.load(path).to_filename(tmp_path / "again.nii")
        assert read_provenance(tmp_path / "again.nii").warnings == (warning,)


def test_nifti_without_its_extension_keeps_the_identity_and_that_there_were_warnings(tmp_path):
    image = volume()
    mark_synthetic(image, replace(MARK, model="long name; " * 20, warnings=(Notice("odd", "Odd."),)))
    mark = read_provenance(saved(tmp_path / "t2.nii", image))
    assert (mark.identity, mark.warnings) == (MARK.identity, (LOST_WARNINGS,))


def test_a_mark_from_before_codes_keeps_its_warnings():
    stored = {"model": "ct-t2", "identity": "0", "contrast": "t2", "kind": "image", "warnings": ["Odd."]}
    assert [(one, one.code) for one in Provenance.from_json(json.dumps(stored)).warnings] == [("Odd.", "")]


def test_a_damaged_mark_still_marks():
    assert Provenance.from_json(MARK.to_json()[:-5]) == UNKNOWN


def test_convert_drops_free_text_and_marks_nothing(tmp_path):
    image = volume()
    image.SetMetaData("ITK_FileNotes", "Secret^Name")
    output = mrsynth.convert(saved(tmp_path / "ct.nii", image), tmp_path / "copy.nii")
    assert b"Secret" not in output.read_bytes()
    assert read_provenance(output) is None


def test_other_programs_read_our_gzip(tmp_path):
    write_volume(volume(), tmp_path / "ct.nii.gz")
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "ct.nii.gz")), VALUES)
    assert gzip.decompress((tmp_path / "ct.nii.gz").read_bytes()).endswith(VALUES.tobytes())


def test_a_sheared_grid_is_kept_or_refused(tmp_path):
    image = volume()
    image.SetDirection(SHEARED)
    for name in ("ct.nrrd", "ct.mha"):
        write_volume(image, tmp_path / name)
        assert read_volume(tmp_path / name).GetDirection() == pytest.approx(SHEARED)
    with pytest.raises(MRSynthError, match="sheared"):
        write_volume(image, tmp_path / "ct.nii.gz")


def test_a_sheared_sform_is_read(tmp_path):
    path = patched(saved(tmp_path / "ct.nii", volume()), 280, "<12f", -1, 0, 0, 5, 0, -0.8, 0, 6, 0, -0.6, 1, 7)
    image = read_volume(path)
    assert image.GetDirection() == pytest.approx(SHEARED)
    assert image.GetOrigin() == (-5, -6, 7)
    assert read_volume(patched(path, 252, "<h", 0)).GetDirection() == pytest.approx(SHEARED)  # with no qform


def test_nifti_scaling_is_applied(tmp_path):
    path = patched(saved(tmp_path / "ct.nii", volume()), 112, "<2f", 0.5, -1024)
    assert np.array_equal(sitk.GetArrayFromImage(read_volume(path)), VALUES / 2 - 1024)


def test_big_endian_nifti(tmp_path):
    path = tmp_path / "ct.nii"
    path.write_bytes(bytes(344) + b"n+1\0" + bytes(4) + VALUES.astype(">i2").tobytes())
    patched(patched(path, 0, ">i", 348), 40, ">8h", 3, 30, 40, 6, 1, 1, 1, 1)
    patched(path, 70, ">3h9f", 4, 16, 0, *[1] * 8, 352)
    assert np.array_equal(sitk.GetArrayFromImage(read_volume(path)), VALUES)


def test_an_unpacked_download_that_kept_its_name(tmp_path):
    path = saved(tmp_path / "ct.nii", volume()).rename(tmp_path / "ct.nii.gz")
    assert np.array_equal(sitk.GetArrayFromImage(read_volume(path)), VALUES)


def test_a_neighbour_of_the_same_stem_is_not_read(tmp_path):
    other = volume(VALUES[:2])
    other.SetSpacing((3, 3, 3))
    saved(tmp_path / "ct.nii", other)
    image = read_volume(saved(tmp_path / "ct.nii.gz", volume()))
    assert np.array_equal(sitk.GetArrayFromImage(image), VALUES)
    assert image.GetSpacing() == (1, 1, 1)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("values", [VALUES[0], VALUES[None]], ids=["2D", "one time point"])
def test_axes_of_length_one_do_not_matter(tmp_path, suffix, values):
    image = read_volume(saved(tmp_path / f"ct{suffix}", volume(values)))
    assert np.array_equal(sitk.GetArrayFromImage(image), values.reshape(-1, 40, 30))


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [".nhdr", ".mhd"])
def test_detached_headers_with_windows_line_ends(tmp_path, suffix, compress):
    path = saved(tmp_path / f"ct{suffix}", volume(), compress)
    path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert np.array_equal(sitk.GetArrayFromImage(read_volume(path)), VALUES)
    next(file for file in tmp_path.iterdir() if file != path).unlink()
    with pytest.raises(MRSynthError, match="data file"):
        read_volume(path)


@pytest.mark.parametrize("suffix", WRITABLE)
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("length", [0, 60, 5000, -20])
def test_cut_files_are_refused(tmp_path, suffix, compress, length):
    path = saved(tmp_path / f"ct{suffix}", volume(), compress)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(MRSynthError, match="cut short" if length else "empty"):
        read_volume(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_damaged_compressed_voxels_are_refused(tmp_path, suffix):
    path = patched(saved(tmp_path / f"ct{suffix}", volume(), True), 5000, "20x")
    with pytest.raises(MRSynthError, match="damaged"):
        read_volume(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (volume(np.stack([VALUES, VALUES])), "4D"),
        (sitk.GetImageFromArray(np.stack([VALUES.astype("u1")] * 3, axis=-1), isVector=True), "colour"),
        (volume(VALUES * 0 + 7), "every voxel is 7"),
        (volume(np.where(VALUES[3, 9, 9] == VALUES, np.nan, VALUES)), "NaN"),
        (volume(VALUES * np.nan), "NaN"),
        (volume(np.where(VALUES[3, 9, 9] == VALUES, np.inf, VALUES)), "infinite"),
    ],
)
def test_what_is_no_grey_volume_is_refused(tmp_path, suffix, image, cause):
    with pytest.raises(MRSynthError, match=cause):
        read_volume(saved(tmp_path / f"ct{suffix}", image))


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_nan_around_the_scan_is_air(tmp_path, suffix):
    path = saved(tmp_path / f"ct{suffix}", volume(np.pad(VALUES * 1.0, 2, constant_values=np.nan)))
    assert np.array_equal(sitk.GetArrayFromImage(read_volume(path)), np.pad(VALUES, 2, constant_values=VALUES.min()))


def test_a_huge_volume_is_refused_from_its_header(tmp_path):
    path = patched(saved(tmp_path / "ct.nii", volume()), 42, "<3h", 30000, 30000, 30000)
    with pytest.raises(MRSynthError, match="over the limit"):
        read_volume(path)


def test_convert_refuses_its_own_input_and_unknown_endings(tmp_path):
    path = saved(tmp_path / "ct.nii", volume())
    (tmp_path / "link.nii").hardlink_to(path)
    for name, cause in {"ct.nii": "also an input", "link.nii": "also an input", "ct.png": "must end in"}.items():
        with pytest.raises(MRSynthError, match=cause):
            mrsynth.convert(path, tmp_path / name)
    with pytest.raises(MRSynthError, match="Cannot write"):
        mrsynth.convert(path, path / "below a file.nii")
    with pytest.raises(MRSynthError, match=r"absent\.nii"):
        mrsynth.convert(tmp_path / "absent.nii", tmp_path / "out.nii")


@pytest.mark.parametrize("suffix", WRITABLE)
def test_a_write_that_runs_out_of_room_keeps_the_old_file(tmp_path, suffix):
    path = tmp_path / f"t2{suffix}"
    path.write_text("earlier")
    with little_room(VALUES.nbytes + 100), pytest.raises(MRSynthError, match=r"Cannot write .*: File too large"):
        write_volume(volume(), path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]


def test_nrrd_files_need_neither_nibabel_nor_pydicom_nor_torch(tmp_path):
    unwanted = {"nibabel", "pydicom", "torch"}
    code = f"import sys, mrsynth; mrsynth.convert(*sys.argv[1:]); assert not {unwanted} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, saved(tmp_path / "a.nrrd", volume()), tmp_path / "b.nii"], check=True)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("kind", "name"), [(nibabel.Nifti2Image, "two.nii.gz"), (nibabel.Nifti1Pair, "pair.hdr")])
def test_the_mark_is_read_from_every_kind_of_nifti(tmp_path, kind, name, order):
    mark_synthetic(image := volume(), warned := replace(MARK, warnings=(Notice("odd", "Odd."),)))
    write_volume(image, tmp_path / "t2.nii")
    ours, copy = nibabel.load(tmp_path / "t2.nii").header, kind(VALUES, np.eye(4), kind.header_class(endianness=order))
    copy.header["descrip"], copy.header["aux_file"] = ours["descrip"], ours["aux_file"]
    copy.to_filename(tmp_path / name)
    assert read_provenance(tmp_path / name) == replace(MARK, warnings=(LOST_WARNINGS,))
    copy.header.extensions += ours.extensions
    copy.to_filename(tmp_path / name)
    assert read_provenance(tmp_path / name) == warned
