import pytest
import torch
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as TF

from fslib.data.augment import random_crops, resized_crops


def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("size", [7, 30, 45])
def test_each_image_gets_torchvisions_resized_crop_of_its_own_box(size):
    pixels = torch.randint(256, (12, 30, 30, 3), generator=generator(), dtype=torch.uint8)
    crops = random_crops(12, 30, 0.08, True, generator())
    assert len(crops.unique(dim=0)) == 12
    for image, crop, found in zip(pixels, crops, resized_crops(pixels, size, crops), strict=True):
        *box, mirrored = crop.int().tolist()
        expected = TF.resized_crop(image.movedim(-1, 0).float(), *box, [size, size], antialias=True)
        assert_close(found, expected.flip(-1) if mirrored else expected, atol=0.01, rtol=0)


def test_without_crops_the_whole_image_is_resized():
    pixels = torch.randint(256, (2, 21, 13, 3), generator=generator(), dtype=torch.uint8)
    expected = TF.resize(pixels.movedim(-1, 1).float(), [8, 8], antialias=True)
    assert_close(resized_crops(pixels, 8), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("min_area", [0.08, 0.9])
def test_boxes_are_distributed_as_torchvisions(min_area):
    torch.manual_seed(0)
    image, count = torch.empty(3, 84, 84), 8000
    draws = [
        RandomResizedCrop.get_params(image, (min_area, 1), (3 / 4, 4 / 3)) for _ in range(count)
    ]
    ours = random_crops(count, 84, min_area, True, generator())

    def measures(boxes):
        top, left, height, width = boxes[:, :4].float().T
        return top, left, height, width, height * width, height / width, top + height, top - left

    for a, b in zip(measures(ours), measures(torch.tensor(draws)), strict=True):
        assert ks_2samp(a, b).pvalue > 0.001
    assert ours[:, 4].mean() == pytest.approx(0.5, abs=0.02)


def test_no_crop_and_no_flip_leave_the_image_whole():
    assert random_crops(500, 9, 1.0, False, generator()).unique(dim=0).tolist() == [[0, 0, 9, 9, 0]]
