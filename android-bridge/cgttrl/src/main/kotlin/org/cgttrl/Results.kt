package org.cgttrl

/** [answer] is null when the [response] held none. [agreement] is the share of the votes that gave it. */
data class Answer(val answer: String?, val agreement: Double, val response: String) {
    internal constructor(fields: Map<String, String>) :
        this(fields["answer"], fields.getValue("agreement").toDouble(), fields.getValue("response"))
}

data class Status(
    /** Questions for later rounds. */
    val waiting: Int,
    /** Questions in the round under way. */
    val learning: Int,
    /** How many steps that round has finished. */
    val steps: Int,
    /** Whether answers come from an adapter, and not from the base model. */
    val isAdapted: Boolean,
    /** What the last round kept and why, in English. */
    val summary: String,
) {
    internal constructor(fields: Map<String, String>) : this(
        fields.getValue("waiting").toInt(),
        fields.getValue("learning").toInt(),
        fields.getValue("steps").toInt(),
        fields.getValue("adapted").toBoolean(),
        fields.getValue("summary"),
    )

    fun hasWork(): Boolean = waiting + learning > 0
}
