import nibabel
import numpy as np

from bench import protocol
from tests.cli.test_train import scene


def test_on_a_folder_laid_out_as_ibsr(tmp_path, quick, capsys):
    for number in range(1, 14):
        (folder := tmp_path / "ibsr" / f"IBSR_{number:02}").mkdir(parents=True)
        image, labels = (array[4:16, 16:40, 12:52] for array in scene(number, 3))
        for kind, array in ("ana", image), ("seg_ana", np.array([0, 2, 10, 58], np.uint8)[labels]):
            nibabel.Nifti1Image(array[..., None], np.diag([1, 1.5, 1, 1])).to_filename(
                folder / f"{folder.name}_{kind}.nii.gz"
            )
    converted = protocol.convert_ibsr(tmp_path / "ibsr", tmp_path / "converted")
    stored = nibabel.load(converted / "labels/IBSR_13.nii").dataobj
    np.testing.assert_array_equal(stored, np.array([0, 0, 1, 14])[labels])  # white matter is background
    options = "--data brains --splits C --networks unet --draws 1 --steps 2"
    protocol.main([*options.split(), "--ibsr", str(tmp_path / "ibsr"), "--results", str(tmp_path / "results")])
    assert "| ibsr | C | unet | 2 | 0." in capsys.readouterr().out
