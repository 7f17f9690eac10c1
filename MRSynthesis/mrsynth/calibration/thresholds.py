"""The table of what calibration takes a head, a CT and an MR to be like, each number with its reason.

A pair is a range. HU are those of a scan whose brain was moved to 33, and MR values are in the scan's own unit.
A change that moves a mask or a level needs a higher `CALIBRATION` in models/description.py.
"""

# The coarse grid
COARSE_MM = 1.8  # resolves the skull, at a fraction of the voxels
LEAST_FILL = 0.002  # share of all voxels; a smaller constant region is chance
NOISY_AIR = 0.1  # the step between neighbours in an MR's air, over the image's range; MP2RAGE has about 0.25
LONGEST_BRIDGED_MM = 10.0  # empty slices are interpolated over no more than the thickest slices in use
LEAST_BESIDE_EMPTY = 0.25  # of the fullest slice's spread of values; beside less, the head has simply ended

# The size of a head
HEAD_HEIGHT_MM = 240.0  # from the vertex to below the chin
HEAD_WIDTH_MM = 260.0  # ears, hair and cushions included
CRANIUM_HEIGHT_MM = 120.0  # from the vertex
CRANIUM_WIDTH_MM = 140.0  # an adult's
HEAD_REACH_MM = (190.0, 150.0)  # before and behind the cranium's centre, also if the head is tipped
HIGHEST_SHOULDERS_MM = 170.0  # below the vertex
ARM_RADIUS_MM = 50.0  # an adult's head is thicker
BRAIN_TO_SKIN_MM = (7.0, 20.0)
EAR_MM2 = 600.0  # in section; more than this beside a head is no ear
THINNEST_SCALP_MM = 5.0  # from the bone
INTERIOR_DEPTH_MM = 15.0  # what lies deeper under the skin is mostly brain
SHORT_MM = 40.0  # a lower stack may miss most of the brain
SECTORS = 12  # wedges round the brain's centre. Each spans all depths, so cupping moves all alike

# Tissues in CT
TISSUE_HU = -300.0  # hair, cloth and foam read less; fat and a thick slice's skin more
CLOTH_HU = (-600.0, -160.0)  # thick or wet hair, and dressings
MOST_BARE_BONE = 0.4  # share of a bone's outline that comes near the air, under thin skin or where a face was removed
FAT_HU = -85.0
LEAST_FAT = 0.0005  # share of the voxels, unless a window has turned fat into air
SOFT_HU = (-30.0, 110.0)  # muscle, brain and blood; plastics and bone read more
CAVITY_HU = (-20.0, 100.0)  # all that fills a skull, from fluid to a fresh clot
PARENCHYMA_HU = (15.0, 55.0)  # grey and white matter
BONE_HU = 200.0
DENSEST_BONE_HU = 1500.0  # every adult's skull reaches this, so a lower ceiling is a window's
LEAST_SKULL = 0.01  # share of a head that is bone; with less, it was stripped
LEAST_SOFT_IF_STRIPPED = 0.8  # a body with little bone has fat, and a stripped brain has none
HOLDER_HALF_THICKNESS_MM = 4.0
SKIN_GAP_MM = 7.0  # half the widest nostril or ear canal; twice that without fat, which leaves the muscles apart

# The cranium in CT
BRIDGE_MM = 4.0  # half the width of what joins the brain to orbits and neck
LEAST_LINING = 0.3  # share of the brain's outline that is bone; the largest craniectomies leave more
WHOLE_LINING = 0.75  # without a craniectomy; muscles under the skull have less
LEAST_OVERLAP = 0.5  # of the brain in one slice with that in the next
# The lining squared, times the share of the slice. A skull gives 0.1 to 0.7, a spinal canal or a liver under 0.03.
LEAST_ENCLOSURE = 0.05

# The brain's level in CT
PEAK_BLUR_HU = 4.0  # merges grey with white matter, and the steps of a rounded scan
EDGE_HU = 6.0  # smoothing that moves a voxel further, and by more than noise would, has crossed an edge
LEAST_PEAK_OF_BRAIN, LEAST_PEAK_OF_BODY = 0.03, 0.08  # of the highest one: fluid's is sharp, and bone adds a plateau
# Of several peaks, brain's is the one in this range, or few spreads from it: fluid reads under 15 and blood over 55.
LIKELY_BRAIN_HU, LIKELY_BRAIN_SPREAD_HU = (25.0, 46.0), 4.0
OTHER_PEAK_POWER = 4  # wide collections lie so near that a plateau at the valley's height would still pull the level
BRAIN_BAND_HU = 24.0  # on each side of the level; fluid and fresh blood lie beyond
GLOW_MM = 10.0  # nearer to bone, scanners read too high, so sectors are compared further in
NORMAL_SECTOR_QUANTILE = 0.6  # an infarct can darken half of the sectors, and blood brightens fewer
NORMAL_SECTOR_HU = (3.0, 5.0)  # a sector counts fully up to the first distance from that one, and not from the second
MISJUDGED_HU = 12.0  # if the most common value is this far from the brain, it was fluid or muscle
POSSIBLE_BRAIN_HU = (-25.0, 135.0)  # with miscalibration or contrast agent; beyond, the values are not HU

# Telling CT from MR
PEAK_HU = 20  # soft tissue lies this close to its most common value
AIR_SPREAD_HU = 60.0  # noise, and the difference between -1000 and -1024
TISSUE_ABOVE_AIR_HU = (930.0, 1160.0)  # from miscalibrated to enhanced
BELOW_FAT_HU = 200.0  # under soft tissue; between this and air, a CT has only blurred edges
USUAL_OFFSETS = (1024.0, 1000.0)
MISCALIBRATION_HU = 25.0
# Counts in that peak, over those of the whole body, of the gap down to air, and of the gap up to bone. An MR of little
# contrast can match by chance, so the less else speaks for a CT, the plainer the peak must be.
LEAST_PEAK_IN_BODY, PLAIN_PEAK_IN_BODY, PEAK_IN_BONELESS_BODY = 0.12, 0.2, 0.7
LEAST_PEAK_OVER_GAP, PLAIN_PEAK_OVER_GAP, ENHANCED_PEAK_OVER_GAP = 1.2, 3.0, 5.0
PLAIN_PEAK_OVER_UPPER_GAP, UPPER_GAP_HU = 2.2, (100.0, 480.0)
BONE_IN_BODY = (0.02, 0.45)  # more only near the vertex
# Without air, a CT has a peak in this range that holds this share of its middle, and this share of bone round it.
WINDOWED_BRAIN_HU, LEAST_PEAK_IN_MIDDLE, LEAST_WINDOWED_BONE = (5.0, 65.0), 0.3, 0.05
LESS_PEAK_IN_MIDDLE = 0.15  # than its share of the whole, at most: the skull base has bone in the middle
STRIPPED_BRAIN_HU, LEAST_PEAK_IF_STRIPPED = (20.0, 50.0), 0.7  # without bone either, it must be plainer
BODY_HU = (-150.0, 150.0)  # fat, muscle and enhanced organs
LEAST_SOFT_IN_BODY = 0.55  # their share in any part of the body; an MR's values spread further
HIGHEST_AIR_HU = -500.0  # also in a cone-beam CT
LEAST_CLIPPED = 0.005  # share of the voxels at the highest value, if that is a window's top

# The head, the zero and the unit in MR
LEAST_TISSUE = 0.06  # of the way from air to the brightest tissue
TISSUE_OVER_NOISE = 2.5  # and so many times the noise of the air, which matters at low field
FILL_OF_MASKED = 0.15  # with a larger share of fill values, the darkest that is left is not air
SKULL_DEPTH_MM = 24.0  # scalp and skull lie within this of the skin
# In medians of the head. The skull's limits are for the 30th and the 50th percentile of a layer.
LEAST_SKULL_DIP, BRIGHTEST_SKULL, DARK_RIM = 0.1, (0.68, 0.75), 0.55
BELOW_FLUID = 0.7  # brain reads less than this share of a T2's brightest values
UNIT_HEIGHT_MM = 145.0  # the unit is taken from the vertex to the skull base, so that a neck does not count
HIGHEST_NECK_MM, NECK_AREA = 110.0, 0.5  # without a vertex, a neck is known by its share of the head's area
# In whole heads, the unit lies at this percentile of the brain's values, give or take 4, in T1, T2 and FLAIR.
UNIT_PERCENTILE = 46
MANTLE_MM = 5.0  # the outer layer of the interior; severe hydrocephalus leaves this much brain
VERTEX_MM = 30.0  # nearer the top, a slice runs along the skull, and that layer is marrow
PATCH_MM = 25.0  # evens out gyri and sulci, and is smaller than a lesion that matters here
# By whether fluid is bright: at which quantile of the patches a normal one lies, since disease moves a T1 or a T2
# toward its fluid; and what normal tissue reads in a healthy head.
NORMAL_PATCH = {True: (0.3, 0.95), False: (0.7, 1.09), None: (0.5, 1.04)}
NORMAL_TISSUE = (1 / 1.4, 1.4)  # grey and white matter, and a coil's shading
CORE_MM, SKULL_BASE_MM = 10.0, 80.0  # within the interior, and below the vertex: clear of bone and sinuses
LEAST_NORMAL_CORE = 0.3  # its share that reads like the mantle, beside an infarct
MOST_BEYOND_FLUID, BELOW_DARK_FLUID = 0.03, 0.2  # little is brighter than bright fluid, or so much darker than dark
UNIT_TOLERANCE = (0.07, 0.15)  # the log of how far healthy heads' medians lie from that, and from where it rules alone
LEAST_OFFSET = 0.05  # a smaller one cannot be told from the floor that noise leaves in a magnitude image
DARKEST_IN_HEAD, DARKEST_IN_BRAIN = 0.25, 0.6  # at most, in a masked head and in a stripped brain
USUAL_DARKEST_IN_BRAIN = 0.05

# Stripping the skull
SULCUS_MM = 6.0  # half the widest, with atrophy
NOISE_TO_SMOOTH_HU = 10.0  # more would riddle the brain with holes
MR_TISSUE, MR_FAT = 0.65, 1.5  # bone and the fluid of a T1 are darker than the first
MR_PARENCHYMA = (0.8, 1.4)
CLEAR_OF_MARROW_MM = 28.0  # below the skin

# The slice step
DOME_AREA = 0.85  # the dome ends where a slice has this share of the widest one's area
LEAST_DOME_SLICES = 6
USUAL_STEP_RATIO = (0.58, 1.6)  # the dome's height over a ball's; real heads have 0.7 to 1.3
ABSURD_STEP_RATIO = (0.1, 10.0)  # as from another unit of length
POSSIBLE_STEP_MM = (0.03, 50.0)  # thinner slices are a microscope's

# Whether it is a head
LEAST_TUBE_MM, TUBE_AREA = 60.0, 0.6  # a limb or a trunk keeps this share of its area over this height; a dome does not
# Against a model's smallest and largest training head. A premature baby has 0.4, and hydrocephalus 1.3.
POSSIBLE_SIZE, USUAL_SIZE = (0.3, 1.6), (0.75, 1.25)
BABY_MM = 130.0  # across a head of four months, and across a small adult's stripped brain
SPARE_HEIGHT_MM = 25.0  # drawn below the tallest training head
LEAST_RANGE_MM = 180.0  # below the vertex: all of an adult's brain, however few slices a model was trained on
LEAST_BRAIN_AREA = 0.1  # of the cranium's widest slice; below that it is the spinal canal
EVEN_TISSUE = 0.3  # how far from its median brain reads, as a share of the brain's level
LEAST_EVENNESS = 0.4  # share of the deep tissue of a CT that is even
EVENNESS_OF_TRAINING = 0.7  # for an MR: times that of the least even training scan
MOST_SATURATED = 0.15  # share of an MR's head at its highest value; in a picture of a CT, that is the skull

# Orientation
POSTURE_MM = 6.0  # coarse enough that only the head's build counts
POSTURE_EXTENT_MM = (80.0, 400.0)  # along every axis; less shows too little, and more is no head
ABOVE_NECK_MM = 170.0
BELOW_SKULL_MM = 18.0
SOLID_HU, SOLID_MR = (-50.0, 150.0), 0.4  # soft tissue, against air and bone
WIDEST_SINUS_MM = 24.0  # what is darker over a wider area in an MR is fluid
# Asymmetry from left to right, over the least along another axis. A head that is a little turned reaches 1.2.
ODD_ASYMMETRY, IMPOSSIBLE_ASYMMETRY = 1.35, 1.8
LEAST_ASYMMETRY = 0.1  # that of a healthy, straight head
LEANING_DEGREES = (-30, -20, -10, 0, 10, 20, 30)  # how a patient may lie, to a shoulder or turned
PLAIN_SYMMETRY = 0.75  # over the other axis that was not cut; half a head has 0.85 to 1
OPEN_END, OPEN_END_DEPTH_MM = 0.7, 8.0  # where a head was cut, it has this share of its widest section so near its end
NARROWEST_HEAD = 0.65  # width over length
CLOSED_END, ON_END = 0.4, 1.2  # coronal slices: the end slices' share of the widest one, and height over length
MOST_UPWARD, MOST_BACKWARD = 0.03, 0.05  # of the skull base; in real heads it points down, and at most 0.03 backward

# Fluid in MR
DETAIL_MM = 9.0  # sulci and most of a ventricle's horns are thinner; a tumour or its oedema is not
# In whole T2 scans `Fluid.tail` is 0.11 or more. In T1 and FLAIR it is 0 or less, unless contrast agent shows vessels.
BRIGHT_TAIL, DARK_TAIL = 0.08, 0.03
PLAINLY_BRIGHT_TAIL, PLAINLY_DARK_TAIL = 0.2, -0.03
SHORT_MARGIN = 0.15  # a few slices through the orbits or the vertex can mislead, so they must show more
BLACK_FLUID, DARK_FLUID, DIM_FLUID = 0.3, 0.45, 0.6  # a T2's brain has nothing under the second, little under the last
BRIGHT_LESION, BRIGHT_FLUID = 1.7, 2.3  # a FLAIR's oedema lies between them, and a T2's ventricles above
WIDE_DARK_TAIL, WIDE_BRIGHT_TAIL = -0.15, 0.3  # what wide ventricles weigh, which are no thin structures
DEEP_BRAIN = (0.8, 1.2)  # where its median lies, unless most of it is fluid
FLAT_FLUID = (0.72, 1.5)  # all of the brain of a proton-density image

# The quality of a scan. Noise is that at the model's resolution.
MOST_NOISE_HU = 8.0  # as much as grey differs from white matter; a routine head CT has 2 to 5
MOST_ROUNDING_HU = 7.0  # likewise; 2000 HU in 8 bits gives steps of 7 and 8
LEAST_ROUNDED = 0.15  # share of the brain at its most common value; with less, noise outweighs any rounding
MOST_MR_NOISE = 0.125  # hospital scanners have 0.02 to 0.1
METAL_HU = 2900.0  # most scanners clip at 3071; the densest bone reads about 2000
METAL_OVER_BONE = 1.5  # times the skull's 90th percentile, which no bone reaches at any energy
METAL_REACH_MM = 20.0  # pins and earrings stand just outside the skin; the table's rails do not streak the brain
LEAST_METAL_MM2 = 3.0  # a craniotomy's screw is smaller, and casts no streaks
SHARP_KERNEL_NOISE_HU, LEAST_METAL_IF_SHARP_MM2 = 20.0, 12.0  # a bone kernel overshoots at the edge of dense bone
STREAK_HU = -20.0  # nothing in a brain is this dark, but air and a rare lipoma
CLIPPED_AIR_HU = -40.0  # in a window, anything darker may be air
WIDEST_STREAK_MM, WIDEST_ORBIT_MM = 24.0, 32.0
LEAST_STREAK_MM2, LEAST_STREAK_LENGTH_MM = 120.0, 25.0
BRAIN_MARGIN_MM = 5.0  # the cranium ends this short of the brain's top and bottom
