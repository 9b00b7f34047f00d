/* Every setting of a stand-in machine, and its value on a healthy one.

   A reading can also be `unsupported` or `failed`, and a counter can grow: `5+100/s`. */
#pragma once

static const struct {
    const char *key, *value;
} DEFAULTS[] = {
    /* The machine. */
    {"gpus", "1"},
    {"driver", "580.65.06"}, /* Empty: no kernel module. */
    {"cuda", "13000"},
    {"cublaslt", "12"},     /* The number that ends the library's name. */
    {"lacks", ""},          /* A library or a symbol, as a shell pattern. Repeatable. */
    {"cuda_reversed", "0"}, /* CUDA numbers the GPUs backwards. */
    {"host_pids", "0"},     /* NVML lists PIDs of another namespace. */
    {"unbound_gpus", "0"},  /* More GPUs on the bus, with no driver. */
    {"vfio_gpus", "0"},     /* More GPUs on the bus, passed to a virtual machine. */
    {"trace", "0"},         /* Trace every call, and not only the sabotaged ones. */

    /* What a GPU is. Its SM clock is so low that the host can keep up with its rated speed. */
    {"name", "NVIDIA H100 80GB HBM3"}, /* `\xff` is that byte. */
    {"brand", "14"},                   /* nvmlBrandType_t: 5 is GeForce. */
    {"compute_capability", "9.0"},
    {"sms", "4"},
    {"memory_mib", "256"},
    {"memory_bus_width", "5120"},
    {"max_sm_clock_mhz", "1"},
    {"max_memory_clock_mhz", "2619"},
    {"max_pcie_gen", "5"},
    {"max_pcie_width", "16"},
    {"default_power_limit_w", "700"},
    {"power_limit_w", "700"},
    {"serial", "1650000000000"}, /* The GPU's index is added. */
    {"vbios", "96.00.74.00.01"},
    {"numa_node", "0"},
    {"mig", "0"},
    {"compute_mode", "0"},
    {"peer_access", "1"},
    {"hidden_from_cuda", "0"},

    /* What NVML reads. `A|B` is A at idle and B under load. */
    {"utilization_pct", "0|100"},
    {"power_w", "70|690"},
    {"temperature_c", "35|65"},
    {"memory_temperature_c", "40|70"},
    {"sm_clock_mhz", "1"},
    {"memory_clock_mhz", "2619"},
    {"pcie_gen", "5"},
    {"pcie_width", "16"},
    {"slowdown", "0x1|0x4"}, /* The clock event bits. */
    {"memory_used_mib", ""}, /* Empty: what the processes hold. */
    {"energy_j", ""},        /* Empty: follows the power. */
    {"pcie_replays", "0"},
    {"ecc_enabled", "1"},
    {"ecc_corrected", "0"},
    {"ecc_uncorrected", "0"},
    {"ecc_corrected_total", "0"}, /* From before the driver was loaded. */
    {"ecc_uncorrected_total", "0"},
    {"remapped_corrected", "0"},
    {"remapped_uncorrected", "0"},
    {"remap_pending", "0"},
    {"remap_failed", "0"},
    {"retired_corrected", "unsupported"},
    {"retired_uncorrected", "unsupported"},
    {"retirement_pending", "unsupported"},
    {"nvlinks", "0"},       /* Ports. */
    {"nvlinks_up", "0"},    /* The first so many are active. */
    {"nvlink_errors", "0"}, /* Data CRC errors on link 0. */
    {"xid", ""},            /* Raised once, as the rule starts to hold. Repeatable. */
    {"process", ""},        /* `PID:MIB`, listed whether or not it exists. Repeatable. */
    {"live_process", ""},   /* `PID:MIB`, listed while it exists. Repeatable. */

    /* How it goes wrong. */
    {"lost", "0"},          /* Off the bus: every call fails, and Xid 79 is raised. */
    {"speed", "1"},         /* Of the healthy rate, for products and kernels. */
    {"link_speed", "1"},    /* The same for copies to and from the host. */
    {"wrong_product", "0"}, /* Flips the lowest bit of one element of each product. */
    {"product_scale", "1"}, /* Multiplies each product: wrong, but in the same way every time. */
    {"wrong_sm", ""},       /* This SM's arithmetic is wrong. */
    {"stuck_bit", ""},      /* `OFFSET:BIT` is always 1, in each allocation that reaches so far. */
    {"alias", ""},          /* `OFFSET:OFFSET`: two pages are one, in each allocation that has both. */
    {"wrong_copy_to", ""},  /* Copies from this GPU to that one (an index, or `host`) have a wrong word. */
    {"wrong_upload", "0"},  /* Copies from the host have a wrong word. */
};
