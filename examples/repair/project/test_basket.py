import unittest

from basket import total


class TotalTest(unittest.TestCase):
    def test_without_a_discount(self):
        assert total([250, 750]) == 1000

    def test_with_a_discount(self):
        assert total([250, 750], discount_percent=20) == 800
