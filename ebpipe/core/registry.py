"""Every family that a prior can be made of, by the name it is stored under."""

from ebpipe.core.families import Atoms, Betas, Family, Gammas, Normals
from ebpipe.core.unimodal import Laplaces, Uniforms

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Atoms, Normals, Gammas, Betas, Uniforms, Laplaces)
}
