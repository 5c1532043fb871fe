"""The tables of a supervised training config."""

import pytest

from jaxworld.train.supervised import registry
from jaxworld.train.supervised.config import DataTable, OptimiserTable


def check_synonyms(table):
    assert set(table.synonyms.values()) <= table.model_fields.keys()
    assert not table.synonyms.keys() & table.model_fields.keys()


@pytest.mark.parametrize("table", [DataTable, OptimiserTable])
def test_every_synonym_leads_to_a_key_of_its_table(table):
    check_synonyms(table)


@pytest.mark.parametrize("name", registry.MODELS)
def test_every_model_has_both_presets_and_synonyms_that_lead_to_its_keys(name):
    model = registry.import_model(name)
    assert set(model.presets) == {"small", "full"}
    check_synonyms(model.Settings)
