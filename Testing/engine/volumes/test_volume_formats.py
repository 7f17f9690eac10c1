"""However a volume is stored, it lies in the same place; and what cannot be read is named for what it is."""

import gzip
import os
import sys
import tempfile
import zlib
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mrsynth.core.errors import MRSynthError
from mrsynth.registration.register import read_transform
from mrsynth.volumes.files import as_mask, read_provenance, read_scan, read_volume, write_volume
from mrsynth.volumes.formats import WRITABLE
from mrsynth.volumes.payload import files_of
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from Testing.support.dicom_series import edit, write_series

VALUES = np.random.default_rng(0).integers(-1000, 2000, (5, 7, 6)).astype(np.int16)  # indexed (i, j, k)
TO_LPS = np.diag([-1.0, -1, 1, 1])


def affine_of(angles=(0.2, -0.1, 0.3), spacing=(0.5, 0.8, 3), origin=(10, -20, 30)):
    """From (i, j, k) to RAS mm."""
    return nibabel.affines.from_matvec(Rotation.from_euler("xyz", angles).as_matrix() * spacing, origin)


def voxels(image):
    return sitk.GetArrayFromImage(image).T


def off_mm(image, affine, values=VALUES):
    """How far from where `affine` puts it the furthest voxel lies. Each is found again by its value."""
    stored = dict(zip(voxels(image).ravel().tolist(), np.ndindex(image.GetSize()), strict=True))
    unique = np.argwhere(np.bincount((values + 1000).ravel())[values + 1000] == 1)
    found = [image.TransformIndexToPhysicalPoint(stored[values[tuple(index)]]) for index in unique]
    return np.linalg.norm(found - nibabel.affines.apply_affine(TO_LPS @ affine, unique), axis=1).max()


def nifti(path, values, sform=None, qform=None, kind=nibabel.Nifti1Image, order="<", unit="mm"):
    image = kind(values, None, kind.header_class(endianness=order), dtype=values.dtype)
    image.set_qform(qform, 0 if qform is None else 1)
    image.set_sform(sform, 0 if sform is None else 2)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


def by_nibabel(path, values, affine, kind):
    kind(values, affine).to_filename(path)
    return path


def by_itk(path, values, affine):
    image, lps = sitk.GetImageFromArray(values.T), TO_LPS @ affine
    image.SetSpacing(np.linalg.norm(lps[:3, :3], axis=0))
    image.SetDirection((lps[:3, :3] / image.GetSpacing()).ravel())
    image.SetOrigin(lps[:3, 3])
    sitk.WriteImage(image, path, True)
    return path


def as_dicom(folder, values, affine):
    lps = TO_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    cosines = [f"{cosine:.7f}" for cosine in (lps[:3, :2] / spacing).T.ravel()]
    pixels = [f"{mm:.6f}" for mm in spacing[::-1]]
    for k, path in enumerate(write_series(folder, values.T, ImageOrientationPatient=cosines, PixelSpacing=pixels)):
        edit(path, ImagePositionPatient=[f"{mm:.5f}" for mm in (lps @ (0, 0, k, 1))[:3]])
    return folder


IN_METRES = np.diag([1e-3, 1e-3, 1e-3, 1])
WAYS = {
    "sform.nii": lambda path, values, affine: nifti(path, values, sform=affine),
    "qform.nii.gz": lambda path, values, affine: nifti(path, values, qform=affine),
    "stale-qform.nii": lambda path, values, affine: nifti(path, values, affine, np.eye(4)),
    "blank-sform.nii": lambda path, values, affine: nifti(path, values, np.diag([0, 0, 0, 1]), affine),
    "big-endian.nii": lambda path, values, affine: nifti(path, values, affine, order=">"),
    "metres.nii": lambda path, values, affine: nifti(path, values, IN_METRES @ affine, unit="meter"),
    "one-time-point.nii": lambda path, values, affine: nifti(path, values[..., None], affine),
    "two.nii.gz": lambda path, values, affine: nifti(path, values, affine, kind=nibabel.Nifti2Image),
    "pair.hdr": lambda path, values, affine: nifti(path, values, affine, kind=nibabel.Nifti1Pair),
    "pair.img.gz": lambda path, values, affine: nifti(path, values, affine, kind=nibabel.Nifti2Pair),
    "spm.img": lambda path, values, affine: by_nibabel(path, values, affine, nibabel.Spm2AnalyzeImage),
    "freesurfer.mgz": lambda path, values, affine: by_nibabel(path, values, affine, nibabel.MGHImage),
    "freesurfer.mgh": lambda path, values, affine: by_nibabel(path, values, affine, nibabel.MGHImage),
    **dict.fromkeys(["itk.nii.gz", "itk.nrrd", "itk.nhdr", "itk.mha", "itk.mhd"], by_itk),
    "dicom": as_dicom,
}


@settings(max_examples=12)
@given(
    st.tuples(*[st.sampled_from([0, np.pi, np.pi / 2]) | st.floats(-3, 3)] * 3),
    st.sampled_from(list(permutations(range(3)))),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)
def test_each_way_of_storing_a_geometry_reads_the_same(angles, order, signs):
    affine = affine_of(angles)
    reordered = nibabel.Nifti1Image(VALUES, affine).as_reoriented(np.c_[order, signs])
    with tempfile.TemporaryDirectory() as folder:
        for name, store in WAYS.items():
            Path(folder, name + "-").mkdir()
            path = store(Path(folder, name + "-", name), np.asarray(reordered.dataobj), reordered.affine)
            assert off_mm(read_volume(path), affine) < 0.03, name


@pytest.mark.parametrize("suffix", WRITABLE)
def test_a_result_lies_on_an_input_whose_sform_was_moved(tmp_path, caplog, suffix):
    image = read_volume(nifti(tmp_path / "ct.nii", VALUES, affine_of(), affine_of((0, 0, 0), origin=(0, 0, 0))))
    assert "an sform and a qform that lie up to" in caplog.text
    write_volume(image, tmp_path / f"out{suffix}")
    assert off_mm(sitk.ReadImage(tmp_path / f"out{suffix}"), affine_of()) < 0.001
    if "nii" in suffix:
        assert np.allclose(nibabel.load(tmp_path / f"out{suffix}").affine, affine_of(), atol=1e-4)


def test_a_file_without_an_orientation_lies_where_nibabel_puts_it_and_says_so(tmp_path, caplog):
    path = nifti(tmp_path / "ct.nii", VALUES)
    assert off_mm(read_volume(path), nibabel.load(path).affine) < 0.001
    assert "check left and right" in caplog.text


@pytest.mark.parametrize("name", ["ct.nrrd", "ct.mha"])
def test_a_missing_orientation_is_a_warning_that_outlasts_conversion(tmp_path, name):
    header = NRRD.format("2 2 2", "raw") + "\n" if name == "ct.nrrd" else META.format("2 2 2", False) + "LOCAL\n"
    (tmp_path / name).write_bytes(header.encode() + bytes(range(16)))
    write_volume(read_volume(tmp_path / name), tmp_path / "copy.nii")
    assert [notice.code for notice in read_scan(tmp_path / "copy.nii").notices] == ["no-orientation"]


@pytest.mark.parametrize(
    ("space", "x", "y"), [("left-posterior", 1, 1), ("right-anterior", -1, -1), ("left-anterior", 1, -1)]
)
def test_nrrd_s_three_anatomical_spaces_agree(tmp_path, space, x, y):
    fields = f"space: {space}-superior\nspace origin: ({10 * x},{20 * y},30)\n"
    fields += f"space directions: (0,{y},0) ({3 * x},0,0) (0,0,2)\n\n"
    (tmp_path / "ct.nrrd").write_bytes((NRRD.format("2 2 2", "raw") + fields).encode() + bytes(range(16)))
    scan = read_scan(tmp_path / "ct.nrrd")
    assert (scan.image.TransformIndexToPhysicalPoint((1, 1, 1)), scan.notices) == ((13, 21, 32), ())


def test_a_text_matrix_beside_an_analyze_file_is_not_its_position(tmp_path):
    nibabel.AnalyzeImage(VALUES.T, np.diag([2, 2, 3, 1.0])).to_filename(tmp_path / "t1.hdr")
    (tmp_path / "t1.mat").write_text("1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n")
    assert read_volume(tmp_path / "t1.hdr").GetSpacing() == (2, 2, 3)


@pytest.mark.parametrize("name", ["sform.nii", "itk.nrrd", "itk.mha"])
def test_axes_a_hair_off_square_are_square(tmp_path, name):
    skewed = affine_of() @ (np.eye(4) + 1e-3 * np.eye(4, k=1))
    image = read_volume(WAYS[name](tmp_path / name, VALUES, skewed))
    axes = np.reshape(image.GetDirection(), (3, 3))
    assert np.allclose(axes.T @ axes, np.eye(3))
    assert off_mm(image, skewed) < 0.01
    write_volume(image, tmp_path / "out.nii")


def test_an_image_is_checked_like_a_file_and_left_as_it_is():
    image = sitk.GetImageFromArray(np.pad(VALUES * 1.0, 1, constant_values=np.nan))
    mark_synthetic(image, mark := Provenance("some", "0", "t2"))
    assert np.isfinite(voxels(read_volume(image))).all()
    assert provenance_of(read_volume(image)) == mark
    assert np.isnan(voxels(image)).any()
    with pytest.raises(MRSynthError, match="`scan` has 3 values a voxel"):
        read_volume(sitk.Compose([image] * 3), name="scan")


def test_a_mask_may_be_empty_but_a_scan_may_not(tmp_path):
    path = nifti(tmp_path / "lesion_mask.nii", VALUES * 0, affine_of())
    assert not voxels(as_mask(path)).any()
    with pytest.raises(MRSynthError, match="holds no image"):
        read_volume(as_mask(path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ct.mnc", b"CDF\1", "is a MINC file"),
        ("ct.PAR", b"# === DATA DESCRIPTION FILE", "PAR/REC"),
        ("ct.tar.gz", gzip.compress(bytes(999), mtime=0), "packed file"),
        ("ct.npy", b"\x93NUMPY", "an array"),
        ("ct.xyz", b"anything", "is not a DICOM file"),
        ("ct.hdr", b"!INTERFILE :=\n" * 40, "not in the format"),
        ("ct.nrrd", b"NRRD0004\ntype: short\ndimension: 3\nsizes: 2 2 2\nencoding: bzip2\n\nBZh9", "bzip2"),
    ],
)
def test_a_sound_file_of_another_format_is_not_called_damaged(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MRSynthError, match=cause) as refusal:
        read_volume(tmp_path / name)
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("name", ["two.nii.gz", "pair.hdr", "freesurfer.mgz", "freesurfer.mgh"])
def test_the_newer_formats_are_refused_when_cut(tmp_path, name):
    path = WAYS[name](tmp_path / name, VALUES, affine_of())
    data_file = files_of(path)[-1]
    data_file.write_bytes(data_file.read_bytes()[:-60])
    with pytest.raises(MRSynthError, match="cut short"):
        read_volume(path)


NRRD = "NRRD0004\ntype: short\ndimension: 3\nendian: little\nsizes: {}\nencoding: {}\n"
META = "NDims = 3\nElementType = MET_SHORT\nDimSize = {}\nCompressedData = {}\nElementDataFile = "


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("raw.nrrd", (NRRD.format("1024 1024 2000", "raw") + "\n").encode() + bytes(100)),
        ("text.nrrd", (NRRD.format("1024 1024 2000", "ascii") + "\n1 2 3").encode()),
        ("packed.nrrd", (NRRD.format("1024 1024 2000", "gzip") + "\n").encode() + gzip.compress(bytes(10**6))),
        ("raw.mha", (META.format("1024 1024 2000", False) + "LOCAL\n").encode() + bytes(100)),
        ("packed.mha", (META.format("1024 1024 2000", True) + "LOCAL\n").encode() + zlib.compress(bytes(100))),
        ("ct.nii.gz", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tiny_file_that_claims_gigabytes_is_refused_before_any_are_taken(tmp_path, monkeypatch, name, content):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1024, 1024, 2000))
    (tmp_path / name).write_bytes(content or gzip.compress(header.binaryblock + bytes(999)))
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", lambda _: pytest.fail("the voxels were read"))
    monkeypatch.setattr(np, "empty", lambda *_: pytest.fail("room was taken for the voxels"))
    with pytest.raises(MRSynthError, match="cut short"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("ct.nhdr", NRRD.format("5 7 6", "raw") + "data file: part%02d.bin 0 5 1\n"),
        ("ct.nrrd", NRRD.format("5 7 6", "raw") + "data file: LIST\n" + "".join(f"part{k:02}.bin\n" for k in range(6))),
        ("ct.mhd", META.format("5 7 6", False) + "part%02d.bin 0 5 1\n"),
        ("ct.mha", META.format("5 7 6", False) + "LIST\n" + "".join(f"part{k:02}.bin\n" for k in range(6))),
    ],
    ids=lambda value: value[:7],
)
def test_every_detached_data_file_belongs_to_its_header(tmp_path, name, header):
    path, parts = tmp_path / name, [tmp_path / f"part{k:02}.bin" for k in range(6)]
    path.write_text(header, newline="")
    for part, plane in zip(parts, VALUES.T, strict=True):
        part.write_bytes(plane.astype("<i2").tobytes())
    assert files_of(path) == [path, *parts]
    assert np.array_equal(voxels(read_volume(path)), VALUES)
    parts[4].unlink()
    with pytest.raises(MRSynthError, match=r"needs its data file, part04\.bin"):
        read_volume(path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no names that are not Unicode")
def test_names_and_headers_in_latin_1(tmp_path):
    name = os.fsdecode(b"M\xfcller")
    plain = tmp_path / "plain"
    plain.mkdir()
    for way in ("sform.nii", "pair.hdr", "itk.nrrd", "itk.nhdr", "itk.mhd", "dicom"):
        WAYS[way](plain / way, VALUES, affine_of())
    sitk.WriteTransform(sitk.Euler3DTransform(), plain / "t.tfm")
    (plain / "itk.nrrd").write_bytes(
        (plain / "itk.nrrd").read_bytes().replace(b"\nsizes", b"\nGr\xf6\xdfe:=\xe4\nsizes")
    )
    folder = plain.rename(tmp_path / name)
    (folder / "itk.mhd").rename(folder / f"{name}.mhd")
    for way in ("sform.nii", "pair.hdr", "itk.nrrd", "itk.nhdr", f"{name}.mhd", "dicom"):
        image = read_volume(folder / way)
        assert off_mm(image, affine_of()) < 0.01
        assert image.GetMetaDataKeys() == (("0008|0060", "0018|0015") if way == "dicom" else ())  # modality, body part
    assert read_transform(folder / "t.tfm").GetDimension() == 3
    mark_synthetic(image, mark := Provenance("some", "0", "t2"))
    for suffix in WRITABLE:
        write_volume(image, folder / f"{name}{suffix}")
        assert read_provenance(folder / f"{name}{suffix}") == mark


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.nrrd", "dicom"])
def test_a_link_to_itself_is_refused(tmp_path, name):
    (tmp_path / name).symlink_to(name)
    with pytest.raises(MRSynthError, match="link"):
        read_volume(tmp_path / name)
